"""The commands of python -m cukeep, a file each."""
