"""Loading a robot's file, inferring its parts and gains, adapting its model, and testing it."""
