"""The view modes of a result. They only modify MRML nodes, which the application renders."""
