import torch

from plait.interfaces import Vocabulary
from plait.model import Model, ModelOptions
from plait.training.layers import scale_lr_by_layer


def test_with_no_stack_the_embedding_is_the_layer_below_the_heads():
    model = Model(ModelOptions(dim=4), dict.fromkeys(("source", "target"), Vocabulary(9)))
    model.heads["labels"] = torch.nn.Linear(4, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scale_lr_by_layer(optimizer, model, 0.5, 1.0)
    rates = {each: group["lr"] for group in optimizer.param_groups for each in group["params"]}
    assert (rates[model.heads["labels"].weight], rates[model.embedding.table]) == (1, 0.5)
