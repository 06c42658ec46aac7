"""One module for each command, named as it is typed. They print nothing."""
