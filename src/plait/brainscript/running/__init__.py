"""What training and the other actions share: the log, figures, formatted values, model files and workers."""
