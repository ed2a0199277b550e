"""Write a known failure, buried in a host, as model.onnx and inputs.npz."""

from __future__ import annotations

import argparse
from pathlib import Path

from corpus import hosts
from corpus.bury import bury, opset_of, save
from corpus.known import Known, all_known, count_nodes

parser = argparse.ArgumentParser(prog="python -m corpus", description=__doc__)
parser.add_argument("case", choices=[known.name for known in all_known()], metavar="CASE")
parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
parser.add_argument("--host", choices=["branchy", "unet", "minilm"], default="branchy")
parser.add_argument("--nodes", type=int, default=300, help="of the branchy host")
parser.add_argument("--width", type=int, default=32, help="of the branchy host; channels of the UNet")
parser.add_argument("--depth", type=float, default=0.6, help="where the case goes, from 0 to 1")
parser.add_argument("--filler", type=int, default=0, help="nodes to add to each If and Loop body")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

case = Known.named(arguments.case)
if arguments.host == "branchy":
    host = hosts.branchy(arguments.nodes, opset_of(case), arguments.seed, arguments.width)
elif arguments.host == "unet":
    host = hosts.unet(opset_of(case), arguments.width, seed=arguments.seed)
else:
    host = hosts.minilm(opset_of(case))
model, inputs = save(bury(case, host, arguments.depth, arguments.filler), arguments.output)
print(f"{count_nodes(host.model.graph)} nodes. Reduce it with:")
print(f"onnx-reduce {model} --inputs {inputs} {case.flag} {case.runtime}", *case.asked_for)
