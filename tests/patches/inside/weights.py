"""Does what verl does after it has loaded new weights."""

import torch


def update_weights():
    """Where the function comes from, and a weight of 1 after its layer's repacking doubles it."""
    from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase
    from vllm.model_executor.model_loader.utils import process_weights_after_loading

    class Doubling(QuantizeMethodBase):
        create_weights = apply = None

        def process_weights_after_loading(self, layer):
            layer.weight.data *= 2

    model = torch.nn.Sequential(torch.nn.Linear(1, 1))
    torch.nn.init.ones_(model[0].weight)
    model[0].quant_method = Doubling()
    config = type("ModelConfig", (), {"dtype": torch.float32, "quantization": None})
    process_weights_after_loading(model, config, torch.device("cpu"))
    function = process_weights_after_loading
    return [f"{function.__module__}.{function.__name__}", model[0].weight.item()]
