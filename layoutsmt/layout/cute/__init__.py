"""CuTe's layouts and their algebra."""
