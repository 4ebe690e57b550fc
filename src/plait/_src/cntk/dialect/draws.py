"""CNTK's random tensors. With no operand to take a dialect from, they bring their own."""

from plait._src.cntk.dialect.wrapping import as_cntk
from plait._src.model.ops import random

bernoulli = as_cntk(random.bernoulli, __name__)
gumbel = as_cntk(random.gumbel, __name__)
normal = as_cntk(random.normal, __name__)
uniform = as_cntk(random.uniform, __name__)
