"""Training and scoring networks as Kaldi's programs do. Private."""
