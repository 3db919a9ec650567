"""Rankings of conditions from pairwise answers, or from a trained model's predictions for one listener."""
