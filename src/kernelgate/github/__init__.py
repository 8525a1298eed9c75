"""Shows results on GitHub: as annotations, a job summary, a comment and a tracking issue."""
