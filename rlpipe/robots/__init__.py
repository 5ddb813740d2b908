"""Reading a robot's file, inferring its parts and gains, and adapting its model."""
