"""The operations that a Program is made of, each with its shape rule and its one jvp rule."""
