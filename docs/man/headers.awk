# Reads the public headers, as clang-format lays them out, into:
#
#   headers[1..header_count], intro[HEADER]
#   names[1..name_count]      functions, types such as "struct peal_op", and macros, in order
#   kind[NAME]                "function", "type" or "macro"
#   home[NAME], comment[NAME], code[NAME]
#   field[TYPE, N], field_comment[TYPE, N], for N up to field_count[TYPE]
#
# A comment covers what follows it, up to the next blank line or comment.

function read_line() {
    if ((getline) <= 0) {
        complain(FILENAME " ends inside a comment or a declaration")
        exit 1
    }
}

# Reads the comment that opens in `text`, to its end, and returns it without its stars.
function read_comment(text,    result, last) {
    sub(/^.*\/\*(\*<|\*)? ?/, "", text)
    for (;;) {
        last = sub(/ *\*\/.*/, "", text)
        result = result text "\n"
        if (last)
            break
        read_line()
        text = $0
        if (text !~ /^ *\*\//)
            sub(/^ *(\* ?)?/, "", text)
    }
    sub(/^\n+/, "", result)
    sub(/\n+$/, "", result)
    return result
}

# Joins lines from this one until `end` matches.
function read_until(end,    text) {
    for (text = $0; text !~ end; text = text " " trim($0))
        read_line()
    sub(/ *\/\*.*/, "", text)
    return trim(text)
}

function declare(name, its_kind, its_code) {
    if (!(name in kind))
        names[++name_count] = name
    kind[name] = its_kind
    home[name] = header
    comment[name] = pending
    code[name] = its_code
}

function function_name(text) {
    match(text, /peal_[a-z0-9_]+\(/)
    return substr(text, RSTART, RLENGTH - 1)
}

# The members of an anonymous union are listed as the struct's own.
function read_fields(type,    above, text, n) {
    for (read_line(); $0 !~ /^}/; read_line()) {
        if ($0 ~ /^ *\/\*/) {
            above = read_comment($0)
        } else if ($0 ~ /^ *(}.*)?$/) {
            above = ""
        } else if ($0 !~ /{$/) {
            text = read_until("[;,]|/\\*")
            sub(/[;,]$/, "", text)
            field[type, ++n] = text
            field_comment[type, n] = $0 ~ /\/\*/ ? read_comment($0) : above
            if ($0 !~ /^        /)
                above = ""
        }
    }
    field_count[type] = n
}

FNR == 1 {
    header = FILENAME
    sub(/^.*include\//, "", header)
    headers[++header_count] = header
    intro[header] = read_comment($0)
    sub(/[ \n]Include[ \n]<peal.h>\./, "", intro[header])
    next
}

/^\/\* clang-format/ {
    next
}

/^\/\*/ {
    pending = read_comment($0)
    next
}

/^$/ {
    pending = ""
}

/^(PEAL_API|static inline) / {
    text = read_until("\\)(;|$)")
    sub(/^PEAL_API /, "", text)
    sub(/;$/, "", text)
    declare(function_name(text), "function", text)
    next
}

/^typedef .*\(/ {
    text = read_until(";")
    declare(function_name(text), "type", text)
    next
}

/^(struct|enum) peal_[a-z0-9_]+( {|;)$/ {
    name = $1 " " $2
    sub(/;/, "", name)
    if ($0 ~ /{$/ || pending != "" && !(name in field_count))
        declare(name, "type", "")
    if ($0 ~ /{$/)
        read_fields(name)
    next
}

/^#define PEAL_/ && NF > 2 && $2 != "PEAL_API" {
    text = substr($0, length("#define ") + 1)
    if ($0 ~ /\/\*/)
        pending = read_comment($0)
    sub(/ *\/\*.*/, "", text)
    # A definition is shown only if it is a plain value.
    if (match(text, /^[A-Z0-9_]+\([^)]*\)/) || match(text, /^[A-Z0-9_]+ {/) && --RLENGTH)
        text = substr(text, 1, RLENGTH)
    declare(trim(text), "macro", "")
}
