"""What an encoder sees: the training sample, its folds, and their components and graphs."""
