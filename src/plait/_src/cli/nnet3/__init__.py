"""The commands that stand in for Kaldi's nnet3 programs."""
