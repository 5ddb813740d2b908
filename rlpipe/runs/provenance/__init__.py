"""The record of what each start of a run was made with: code, versions and files."""
