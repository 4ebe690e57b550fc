"""Programs, their derivatives, the compiler, and the back ends that run them."""
