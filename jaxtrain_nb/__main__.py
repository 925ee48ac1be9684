"""`python -m jaxtrain_nb` is the `jaxtrain` command."""

from .cli import main

raise SystemExit(main())
