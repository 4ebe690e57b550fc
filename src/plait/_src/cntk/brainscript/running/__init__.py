"""What training and the other actions share: the log, figures, formatted values and model files."""
