# Reads the trader's list and then the gateway's journal, and prints each way in which they disagree.
function require(condition, complaint) {
    if (!condition)
        print complaint
}

NR == FNR && /^orders .*: (answered|never sent|unknown)$/ {
    for (id = $2; id <= $4 + 0; id++) {
        require(!(id in fate), "order " id " has two fates")
        count[fate[id] = $5]++
    }
}

NR > FNR && $1 {
    require(($1 - 1) % 500 == taken_from[int(($1 - 1) / 500)]++, "order " $1 " is repeated, or out of order")
    journaled[last = $1] = 1
    taken++
}

END {
    for (id = 1; id <= 2000; id++) {
        require(id in fate, "order " id " has no fate")
        require(fate[id] != "answered" || id in journaled, "order " id " was answered, and is not in the journal")
        require(fate[id] != "never" || !(id in journaled), "order " id " was never sent, and is in the journal")
    }
    require(taken == 1500, "the gateway took " taken " orders")
    require(fate[last] == "unknown", "the order that the gateway died on is not unknown")
    # At most 512 answers wait in the gateway, and it has 64 buffers for orders that it has not read.
    require(count["answered"] >= 1499 - 512, "answers were lost")
    require(count["never"] >= 500 - 64, "orders that had no credit are called unknown")
}
