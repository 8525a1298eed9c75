"""Shows results on GitHub: as annotations, a job summary and a tracking issue."""
