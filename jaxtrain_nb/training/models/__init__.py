"""Models that are split over the ranks: their layouts, their files, and gathering them again."""
