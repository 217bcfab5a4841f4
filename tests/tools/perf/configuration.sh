# shellcheck shell=bash
# The cases of cli.sh on what reaches the library: the --config file, the NIC's options and the default provider.
# shellcheck disable=SC2154,SC2317 # cli.sh sets the variables, and calls the cases by name.

case_a_bad_file_gets_status_2_and_the_librarys_message() {
	local command

	printf '[peal]\nsend_dpeth = 4\n' >misspelled.ini
	echo 'retry_count = 8' >beyond.ini
	echo 'device = no-such-device' >foreign.ini
	for command in latency rate 'server rdma://127.0.0.1:0'; do
		read -ra command <<<"$command"
		expect 2 "$perf" "${command[@]}" --config misspelled.ini
		has err 'misspelled.ini:2: "send_dpeth" is not a key'
		expect 2 "$perf" "${command[@]}" --config beyond.ini
		has err 'beyond.ini:1: retry_count is 8'
		expect 2 "$perf" "${command[@]}" --config foreign.ini
		has err no-such-device
		expect 2 "$perf" "${command[@]}" --config absent.ini
		has err absent.ini
	done
}

case_a_file_configures_both_ends_and_options_win() {
	local mode

	printf '%s\n' 'provider = shm' 'idle = adaptive' 'spin = 7us' 'send_depth = 4' 'queue_depth = 8K' >peal.ini
	for mode in ring direct; do
		expect 0 "$perf" rate --config peal.ini --mode $mode --batch 16 --count 320 --verify --json
		holds '.provider == "shm" and .settings.config == "peal.ini" and .path == null'
		holds '[.config, .server.config] | all([.idle, .spin, .send_depth, .queue_depth] == ["adaptive", "7us", "4", "8192"])'
	done
	mv out before.json
	# A pipe can be read only once, however many ends and runs there are.
	expect 0 "$perf" rate --idle spin --config <(cat peal.ini) --mode direct --batch 16 --count 16 --repeat 2 --json
	holds '[.runs[] | .config, .server.config] | all(.idle == "spin" and .send_depth == "4")'
	mv out after.json
	expect 0 "$perf" diff before.json after.json
	has out "idle differs: 'adaptive' before, 'spin' after"
}

case_a_file_cannot_place_or_size_a_test() {
	printf '%s\n' 'cpus = 1023' 'direct_pollers = 9' 'receive_size = 1' 'queue_depth = 1' 'channel_cap = 1' >peal.ini
	printf '%s\n' 'provider = mlx5' 'device = no-such-device' 'port = 9' 'timestamps = on' >>peal.ini
	expect 0 "$perf" latency --config peal.ini --provider shm --size 4K --count 20 --verify --json
	has err 'cpus follows from each test'
	has err 'receive_size follows from each test'
	has err 'channel_cap follows from each test'
	holds '.config.cpus == .layout.poller_cores'
	holds '.config | [.direct_pollers, .receive_size, .queue_depth, .device] == ["0", "4096", "1024", "auto"]'
}

case_a_server_has_a_file_of_its_own() {
	printf '%s\n' 'access = read' 'idle = adaptive' >server.ini
	start_server --config server.ini
	expect 0 "$perf" latency "$address" --op read --served --idle spin --count 20 --json
	holds '[.config, .server.config | .access, .idle][1:] == ["spin", "read", "adaptive"]'
	has out 'only the client spins'
	expect 1 "$perf" latency "$address" --op write --served --count 20
	has err access
}

expect_only_the_secret_to_admit() {
	local holder

	for holder in ours theirs; do
		head -c 32 /dev/urandom | base64 >$holder
		echo "secret_file = $holder" >$holder.ini
	done
	start_server --config ours.ini
	address=$(cut -d' ' -f3 server.out)
	expect 1 "$perf" latency "$address" --count 20
	has err secret_file
	expect 1 "$perf" latency "$address" --count 20 --config theirs.ini
	has err 'another secret'
	[[ ! -s server.err ]] || die "the server answered a client without its secret"
	expect 0 "$perf" latency "$address" --op read --count 20 --config ours.ini --verify --json
	# The runtime that the measured channels connect to asks for the secret too.
	holds '.ops == 20 and .server.config.secret_file == "ours"'
	! grep --quiet --fixed-strings --file ours out || die "the result holds the secret"
	expect 0 "$perf" latency --count 20 --config ours.ini
}

case_a_secret_keeps_other_clients_from_a_server_on_shm() {
	expect_only_the_secret_to_admit
}

case_a_secret_keeps_other_clients_from_a_server_on_a_nic() {
	on_nic
	address=rdma://127.0.0.1:0
	expect_only_the_secret_to_admit
}

case_a_secret_keeps_other_clients_from_a_server_on_tcp() {
	address=tcp://127.0.0.1:0
	expect_only_the_secret_to_admit
}

case_a_tcp_address_sets_a_files_nic_aside() {
	local address=tcp://127.0.0.1:0

	printf '%s\n' 'provider = mlx5' 'device = mlx5_0' 'qp_type = dc' >nic.ini
	start_server --config nic.ini
	has server.out ' with tcp'
	expect 0 "$perf" rate "$(cut -d' ' -f3 server.out)" --config nic.ini --op write --count 100 --verify --json
	holds '[.provider, .server.provider, .device, .path, .local_copy] == ["tcp", "tcp", null, null, false]'
	expect 0 "$perf" latency --provider tcp --count 20
	has out "tcp (the kernel's sockets, no RDMA)"
}

case_a_file_selects_dc() {
	on_nic
	echo 'qp_type = dc' >dc.ini
	expect 0 "$perf" rate --config dc.ini --count 200 --verify --json
	holds '.provider == "mlx5" and .server.config.qp_type == "dc"'
	expect 2 "$perf" latency --config dc.ini --provider verbs --count 20
	has err 'qp_type dc needs the mlx5 provider'
}

case_port_gid_and_mtu_reach_the_nic() {
	on_nic --ports=2
	expect 0 "$perf" latency --count 20 --json
	holds '.path | .port == 1 and .gid_index == 1 and .mtu > 512'
	expect 0 "$perf" latency -i 2 -x 0 -m 512 --mode direct --size 4K --count 20 --verify --json
	holds '.path == {port: 2, gid_index: 0, mtu: 512} and .hardware == false'
	holds '.settings | [.["ib-port"], .["gid-index"], .mtu] == [2, 0, 512]'
	holds '.server.config | [.port, .gid_index, .path_mtu] == ["2", "0", "512"]'
	printf '%s\n' 'provider = verbs' 'port = 2' 'gid_index = 1' 'path_mtu = 256' >peal.ini
	expect 0 "$perf" latency --config peal.ini --count 20
	has out 'verbs on mlx5_0'
	has out 'port 2, GID 1, MTU 256'
	expect 0 "$perf" latency --provider auto --ib-port 1 --gid-index 0 --mtu 1K --config peal.ini --count 20 --json
	holds '.provider == "mlx5" and .path == {port: 1, gid_index: 0, mtu: 1024}'
	echo 'send_depth = 4' >shallow.ini
	expect 0 "$perf" rate --config shallow.ini --batch 16 --count 320 --verify --json
	holds '.doorbells >= .ops / 4'
	expect 2 "$perf" latency -i 3
	has err port
	expect 2 "$perf" latency -x 9
	has err gid_index
}

case_the_smaller_mtu_of_two_ends_is_recorded() {
	on_nic
	address=rdma://127.0.0.1:0
	start_server -m 256
	expect 0 "$perf" latency "$(grep --only-matching 'rdma://[^ ]*' server.out)" -m 1K --count 20 --json
	holds '[.path.mtu, .config.path_mtu, .server.config.path_mtu] == [256, "1024", "256"]'
}

# usage: expect_tour CARRIER
expect_tour() {
	local line

	expect 0 "$root/perf/tool/tour.sh" "$perf" --duration 20ms
	diff - <(grep '^[a-z]' out) >&2 <<-'END' || die "the wrong tests ran"
		latency: send, 8 B, ring mode (the first run)
		rate: send, 8 B, ring mode, batch 16 (the first run)
		latency: send, 8 B, direct mode (the first run)
		rate: send, 8 B, direct mode, batch 16 (the first run)
	END
	for line in "provider *$1" '^  size '{8,64,256}'  *[0-9]'; do
		(($(grep --count "$line" out) == 4)) || die "a test lacks '$line'"
	done
	(($(grep --count ' p50 ' out) == 2)) || die "a latency test lacks its percentiles"
}

case_the_tour_takes_shm_where_there_is_no_nic() {
	! compgen -G '/sys/class/infiniband/*' >/dev/null || exit 77
	expect_tour 'shm (shared memory, no NIC)'
	expect 2 "$root/perf/tool/tour.sh" "$perf" --provider verbs
	[[ ! -s out ]] || die "went on after a failure"
}

case_the_tour_takes_shm_where_the_nic_is_down() {
	on_nic --port-down
	expect_tour 'shm (shared memory, no NIC)'
}

case_the_tour_takes_a_nic_where_there_is_one() {
	on_nic
	expect_tour 'mlx5 on mlx5_0, emulated'
}
