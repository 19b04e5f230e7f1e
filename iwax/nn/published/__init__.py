"""Other people's weights: where they are, how they are read, and what their tensors are called."""
