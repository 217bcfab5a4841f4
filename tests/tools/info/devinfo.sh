#!/usr/bin/env bash
# usage: tests/tools/info/devinfo.sh
# Checks peal-info's facts about a lab's devices against `ibv_devinfo -v`.
# shellcheck disable=SC2016 # jq's variables look like the shell's.
set -euo pipefail

report=$("${PEAL_BUILD:-build}/bin/peal-info" --json)

# Both sides become lines of DEVICE PORT FIELD VALUE, with port 0 for the device itself.
# ibv_devinfo leaves out the limits of shared receive queues where there are none.
ours() {
	jq --raw-output '
		.devices[] | .name as $name |
		(.attributes + {transport, phys_port_cnt: (.ports | length)} |
			if .max_srq == 0 then del(.max_srq_wr, .max_srq_sge) else . end |
			to_entries[] | "\($name) 0 \(.key) \(.value)"),
		(.ports[] | .port as $port |
			(del(.port, .gids) | to_entries[] | "\($name) \($port) \(.key) \(.value)"),
			(.gids[] | "\($name) \($port) gid\(.index) \(.gid) \(.type)"))' <<<"$report"
}

# ibv_devinfo writes all but RoCE v2 GIDs in full, and peal-info the way addresses are written.
shorten() {
	local -a group
	local address zeros

	[[ $1 =~ ^([0-9a-f]{4}:){7}[0-9a-f]{4}$ ]] || { echo "$1" && return; }
	IFS=: read -ra group <<<"$1"
	if [[ $1 == 0000:0000:0000:0000:0000:ffff:* ]]; then
		printf '::ffff:%d.%d.%d.%d\n' "0x${group[6]:0:2}" "0x${group[6]:2}" "0x${group[7]:0:2}" "0x${group[7]:2}"
		return
	fi
	printf -v address %x: "${group[@]/#/0x}"
	for zeros in :0:0:0:0:0:0: :0:0:0:0:0: :0:0:0:0: :0:0:0: :0:0:; do
		[[ $address == *::* ]] || address=${address/$zeros/::}
	done
	echo "${address%:}"
}

theirs() {
	local field value device port lanes tenths index address type

	while read -r field value; do
		# GID[  3]: has spaces in it.
		[[ $field != 'GID[' ]] || read -r field value <<<"GID[$value"
		field=${field%:}
		case $field in
		hca_id) device=$value port=0 ;;
		port) port=$value ;;
		GID\[*)
			index=${field//[^0-9]/} address=${value%%,*} type=InfiniBand
			[[ $value != *,* ]] || type=${value#*, }
			field=gid$index value="$(shorten "$address") $type"
			;;
		state) value=${value#PORT_} && value=${value%% *} && value=${value,,} ;;
		transport) value=${value%% *} ;;
		max_mtu | active_mtu) field+=_bytes value=${value%% *} ;;
		phys_state | atomic_cap) value=${value#*(} && value=${value%)} ;;
		port_lid) field=lid ;;
		port_lmc) field=lmc ;;
		active_width) field=lanes lanes=${value%%X*} value=${value%%X*} ;;
		active_speed)
			tenths=${value%% *}
			field=speed_mbps value=$((lanes * ${tenths/./} * 100))
			;;
		esac
		[[ ! $value =~ ^0x[0-9a-fA-F]+$ ]] || printf -v value %u "$value"
		echo "$device $port $field $value"
	done < <(ibv_devinfo -v)
}

# jq holds numbers as doubles, so these two are compared as the text that peal-info wrote.
wide='max_mr_size|page_size_cap'
expected=$(theirs)
facts=$(ours | grep -vE " ($wide) ")
if missing=$(grep -vxFf <(echo "$expected") <<<"$facts"); then
	printf 'ibv_devinfo does not say:\n%s\n' "$missing" >&2
	exit 1
fi
diff <(grep -oE "\"($wide)\":[0-9]+" <<<"$report" | tr -d '"' | tr : ' ' | sort) \
	<(grep -oE "($wide) .*" <<<"$expected" | sort)
diff <(grep -E ' (gid[0-9]+|node_guid) ' <<<"$facts" | sort) <(grep -E ' (gid[0-9]+|node_guid) ' <<<"$expected" | sort)
echo "ok: $(wc -l <<<"$facts") facts agree with ibv_devinfo"

jq --exit-status '.choice.domains[0] as $choice | .devices[] | select(.name == $choice.device) |
	.ports[$choice.port - 1] | .state == "active" and
	(.gids[] | select(.index == $choice.gid_index) | .type != "RoCE v1" and
		(.type == "InfiniBand" or (.interface != null and (.gid | startswith("fe80") | not))))' <<<"$report" >/dev/null
echo "ok: the choice is an active port and a routable GID"

# A device that libmlx5 does not drive, as Soft-RoCE's, must fall to verbs and say why.
jq --exit-status '.choice.domains[0] as $choice | .devices[] | select(.name == $choice.device) |
	if .attributes.vendor_id == 713 then $choice.provider == "mlx5"
	else $choice.provider == "verbs" and (.providers.mlx5.error | contains("not an mlx5 device")) end and
	(.providers.efa.error | contains("not an EFA")) and
	(.providers.verbs | .atomics and .extended_cq and (.hardware | not))' <<<"$report" >/dev/null
echo "ok: the provider suits the device, which is known to be emulated"
