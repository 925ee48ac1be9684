"""`python -m jaxtrain_nb` is the `jaxtrain` command."""

from .cli.program import main

raise SystemExit(main())
