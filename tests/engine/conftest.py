import subprocess
import sys

import pytest

from testbed.api import MODEL
from tests.engine.helpers import PROMPT, TOKENS

TRANSFORMERS = f"""
import torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained({MODEL!r})
model = transformers.AutoModelForCausalLM.from_pretrained({MODEL!r}, dtype=torch.float32)
given = tokenizer({PROMPT!r}, return_tensors="pt")
ids = model.generate(**given, do_sample=False, max_new_tokens={TOKENS})[0]
print(tokenizer.decode(ids[given.input_ids.shape[1] :]), end="")
"""


@pytest.fixture(scope="session")
def reference():
    """Transformers' own greedy text, in float32."""
    text = subprocess.check_output([sys.executable, "-c", TRANSFORMERS], text=True)
    assert len(text.split()) > 8
    return text
