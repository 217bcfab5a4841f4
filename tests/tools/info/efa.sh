#!/usr/bin/env bash
# Checks what peal-info says of the software EFA, under which this must run.
set -euo pipefail

info=${PEAL_BUILD:-build}/bin/peal-info

"$info" --json | jq --exit-status '.choice.provider == "efa" and .choice.domains[0].device == "efa_0" and
	(.devices[0] | .transport == "EFA" and .ports[0].link_layer == "EFA" and (.providers |
		(.efa | .atomics and .memory_windows and .device_reads and (.hardware or .dmabuf | not)) and
		all(.verbs, .mlx5; .error | contains("an EFA has no reliable connections"))))' >/dev/null
echo "ok: efa is chosen, and the others say why they are not"

PEAL_NIC_EFA_READS=0 PEAL_NIC_EFA_WRITES=0 "$info" --json |
	jq --exit-status '.devices[0].providers.efa | .atomics and (.device_reads or .device_writes | not)' >/dev/null
echo "ok: a device without RDMA is shown so"

text=$("$info")
[[ $text == *"EFA transport"*"emulated in software"*"device reads"* ]]
echo "ok: the text has it too"
