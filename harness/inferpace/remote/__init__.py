"""Running a command on other machines, over SSH or Slurm, and bringing its records back."""
