"""What every loader produces: a reference, its cases and a seeded source of trials."""
