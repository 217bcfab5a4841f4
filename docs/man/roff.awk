# Turns plain text into man(7). Output goes to the file named by `page`. Any POSIX awk runs this.

BEGIN {
    page = "/dev/stdout"
}

function put(line) {
    print line >page
}

function complain(message) {
    print "man pages: " message >"/dev/stderr"
    failed = 1
}

function trim(text) {
    sub(/^ +/, "", text)
    sub(/ +$/, "", text)
    return text
}

# Replaces by splitting, because awks disagree on backslashes in gsub().
function replace(text, pattern, replacement,    parts, count, i) {
    count = split(text, parts, pattern)
    text = parts[1]
    for (i = 2; i <= count; i++)
        text = text replacement parts[i]
    return text
}

function literal(text) {
    text = replace(replace(text, "\\", "\\e"), "-", "\\-")
    return text ~ /^[.']/ ? "\\&" text : text
}

# `Names` become italic; calls, constants, errnos and options become bold.
function prose(text,    result, word) {
    while (match(text, /`[^`]+`|peal_[a-z0-9_]+\(\)|PEAL_[A-Z0-9_]+|-E[A-Z0-9][A-Z0-9]+|--[a-z][a-z-]*/)) {
        word = substr(text, RSTART, RLENGTH)
        result = result replace(substr(text, 1, RSTART - 1), "\\", "\\e")
        text = substr(text, RSTART + RLENGTH)
        if (word ~ /^`/)
            result = result "\\fI" literal(substr(word, 2, length(word) - 2)) "\\fP"
        else
            result = result "\\fB" literal(word) "\\fP"
    }
    result = result replace(text, "\\", "\\e")
    return result ~ /^[.']/ ? "\\&" result : result
}

function start_page(name, section, summary) {
    put(".TH " toupper(name) " " section " " date " \"peal " version "\" \"peal manual\"")
    put(".nh\n.ad l\n.SH NAME\n" literal(name) " \\- " summary)
}

function put_item(tag, text) {
    put(".TP\n\\fB" literal(tag) "\\fP")
    put(text == "" ? "\\&" : prose(text))
}

# Blank lines part paragraphs. An indented line is an item if two spaces part its columns, and otherwise code.
# `opening` is the request that the first paragraph needs, if any.
function put_text(text, opening,    lines, count, i, line) {
    count = split(text, lines, "\n")
    for (i = 1; i <= count; i++) {
        line = trim(lines[i])
        if (line == "") {
            opening = ".PP"
        } else if (lines[i] !~ /^  /) {
            put((opening == "" ? "" : opening "\n") prose(line))
            opening = ""
        } else if (line !~ /[;{}]/ && match(line, /  +/) || line ~ /^-E/ && match(line, /  +/)) {
            put_item(substr(line, 1, RSTART - 1), substr(line, RSTART + RLENGTH))
            opening = ".PP"
        } else {
            put((opening == "" ? "" : opening "\n") ".EX\n" literal(lines[i]) "\n.EE")
            opening = ""
        }
    }
}
