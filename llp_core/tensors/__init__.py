"""What needs TensorFlow and no model. Importing a module here takes seconds."""
