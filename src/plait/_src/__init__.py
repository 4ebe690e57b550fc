"""Plait's code. Everything here is private: the modules beside this folder export what is public."""
