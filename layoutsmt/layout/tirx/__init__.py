"""TVM TIRx's layouts and their algebra."""
