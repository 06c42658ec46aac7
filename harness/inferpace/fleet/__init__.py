"""Running one plain command on other machines, over SSH or Slurm, and bringing its records back."""
