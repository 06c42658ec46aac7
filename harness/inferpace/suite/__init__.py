"""`inferpace.toml`: what it may say, and where the files that it names are."""
