# usage: awk -f abi.awk RECORDED RECORDED_OR_PRESENT
# Prints the second ABI as a program built for the first sees it: without the members that lie in what was
# reserved, or past the end of a struct that begins with its size. libabigail's own rule for growth would
# also hide every other change to such a struct.

function attribute(name) {
    return match($0, " " name "='[^']*'") ? substr($0, RSTART + length(name) + 3, RLENGTH - length(name) - 4) : ""
}

function is_room(type, offset,    i) {
    for (i = 1; i <= members[type]; i++)
        if (is_reserved[type, i] && offset >= start[type, i] &&
            offset < (i < members[type] ? start[type, i + 1] : bits[type]))
            return 1
    return type in grows && offset >= bits[type]
}

FNR == 1 {
    recording = !recording
}

/<(class|union)-decl / {
    type = /<class-decl .*[^\/]>$/ ? attribute("name") : ""
    if (recording)
        bits[type] = attribute("size-in-bits") + 0
    else if (type in grows && attribute("size-in-bits") + 0 > bits[type])
        sub(/size-in-bits='[0-9]*'/, "size-in-bits='" bits[type] "'")
}

/<data-member / && type != "" {
    offset = attribute("layout-offset-in-bits") + 0
    if (recording)
        start[type, ++members[type]] = offset
    else
        hiding = is_room(type, offset)
}

/<var-decl / && type != "" && recording {
    is_reserved[type, members[type]] = attribute("name") ~ /^reserved/
    if (members[type] == 1 && attribute("name") == "size")
        grows[type] = 1
}

!recording && !hiding {
    print
}

/<\/data-member>/ {
    hiding = 0
}

/<\/class-decl>/ {
    type = ""
}
