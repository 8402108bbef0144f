"""The Program, and what builds, prints and interprets one."""
