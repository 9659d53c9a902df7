"""Trains a small PyTorch model on the output of delays.yaml, and then answers requests with it.

spillflow run docs/examples/delays.yaml
python docs/examples/delays.py out/delays
"""

import sys

import torch
from torch import nn

from spillflow import Dataset, Schema, Tags, Workflow, get_embedding_sizes
from spillflow.loader import Loader

EPOCHS = 3
FLIGHT = {"carrier": "UA", "origin": "EWR", "dest": "SFO", "hour": 18, "distance": 2565}


class Model(nn.Module):
    """An embedding for each categorical column, and two layers over those and the numbers."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        sizes = get_embedding_sizes(schema)
        self.numbers = schema.select_by_tag(Tags.CONTINUOUS).column_names
        self.embeddings = nn.ModuleDict({name: nn.Embedding(*sizes[name]) for name in sizes})
        width = len(self.numbers) + sum(dimension for _, dimension in sizes.values())
        self.layers = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, features: dict[str, torch.Tensor]) -> torch.Tensor:
        """The logit of each row."""
        inputs = [embed(features[name]) for name, embed in self.embeddings.items()]
        inputs += [features[name][:, None] for name in self.numbers]
        return self.layers(torch.cat(inputs, dim=1))[:, 0]


def train(output: str, schema: Schema) -> Model:
    """Trains where the loader's batches are: on the GPU, if there is one."""
    loader = Loader(Dataset(output, schema=schema), batch_size=512, shuffle=True, seed=1)
    _, labels = loader.peek()
    model = Model(schema).to(labels.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for epoch in range(EPOCHS):
        total = 0.0
        for features, labels in loader:
            loss = nn.functional.binary_cross_entropy_with_logits(model(features), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"Epoch {epoch}: loss {total / len(loader):.3f}")
    return model.cpu().eval()


def main(output: str) -> None:
    """The steps that made the training data also prepare each request."""
    torch.manual_seed(0)
    workflow = Workflow.load(output)
    model = train(output, workflow.output_schema)

    workflow.remove_inputs(["arr_delay"])  # which only the label needs
    for minutes in (0, 45):
        row = workflow.transform({**FLIGHT, "dep_delay": minutes})
        with torch.no_grad():
            logit = model({name: torch.tensor([value]) for name, value in row.items()})
        print(
            f"Leaving {minutes} minutes late, it arrives late with chance {logit.sigmoid()[0]:.2f}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
