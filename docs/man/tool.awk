# Turns the --help of `tool` into its page. Lines that start with its name are the synopsis, and those that start
# with an option are the options; the columns of both are parted by spaces.

function add(section, text) {
    body[section] = body[section] text "\n"
}

# One space parts the columns only where the first is full.
function add_option(line) {
    if (line !~ /  / && match(line, /^(-., )?--[a-z-]+ [^ ]+ /))
        line = substr(line, 1, RLENGTH) " " substr(line, RLENGTH + 1)
    add("OPTIONS", line)
}

{
    line = trim($0)
    sub(/^(usage|or): +/, "", line)
}

index(line, tool " ") == 1 && line != $0 {
    # What follows the last wide gap describes the command, unless it is an argument.
    description = ""
    if (match(line, /  [a-z][^ ]*( [^ ]+)*$/)) {
        description = substr(line, RSTART + 2)
        line = trim(substr(line, 1, RSTART))
    }
    gsub(/ +/, " ", line)
    commands[++command_count] = line
    descriptions[command_count] = description
    next
}

/^ +-/ {
    add_option(line)
    in_options = 1
    next
}

/^   / && in_options {
    sub(/\n$/, " ", body["OPTIONS"])
    add("OPTIONS", line)
    next
}

sub(/^Exit status: /, "", line) {
    section = "EXIT STATUS"
}

{
    in_options = 0
    add(section == "" ? "DESCRIPTION" : section, line)
}

function put_options(    lines, count, i, line) {
    count = split(body["OPTIONS"], lines, "\n")
    for (i = 1; i < count; i++) {
        line = trim(lines[i])
        if (match(line, /  +/))
            put_item(substr(line, 1, RSTART - 1), substr(line, RSTART + RLENGTH))
        else
            put_item(line, "")
    }
}

END {
    if (!command_count || body["OPTIONS"] == "")
        complain(tool " --help shows no usage or no options")
    if (failed)
        exit 1
    start_page(tool, 1, summary)
    put(".SH SYNOPSIS\n.nf")
    for (i = 1; i <= command_count; i++)
        put("\\fB" literal(tool) "\\fP" literal(substr(commands[i], length(tool) + 1)))
    put(".fi\n.SH DESCRIPTION")
    sub(/^\n+/, "", body["DESCRIPTION"])
    put_text(body["DESCRIPTION"])
    for (i = 1; i <= command_count; i++)
        if (descriptions[i] != "")
            put_item(commands[i], descriptions[i])
    put(".SH OPTIONS")
    put_options()
    if (body["EXIT STATUS"] != "") {
        put(".SH EXIT STATUS")
        put_text(body["EXIT STATUS"])
    }
    put(".SH SEE ALSO\n.BR peal (7)")
}
