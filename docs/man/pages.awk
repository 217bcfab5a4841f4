# From what headers.awk read, writes a page for each function into `folder`, and prints peal(7).
# `overview` names the opening of peal(7), and `gathering` names <peal.h>.

# The comment's first sentence, without the clauses at its end that make it long.
function summary_of(name,    text) {
    text = comment[name]
    gsub(/\n/, " ", text)
    gsub(/`/, "", text)
    sub(/[.;]( .*)?$/, "", text)
    if (index(text, ": ") > 15)
        sub(/: .*/, "", text)
    while (length(text) > 70 && match(text, /, [^,]*$/) > 25)
        text = substr(text, 1, RSTART - 1)
    return tolower(substr(text, 1, 1)) substr(text, 2)
}

# One parameter to a line, if they do not fit on one.
function put_prototype(text) {
    if (length(text) > 70) {
        text = substr(text, 1, index(text, "(")) "\n    " substr(text, index(text, "(") + 1)
        gsub(/, /, ",\n    ", text)
    }
    put(literal(text))
}

function put_type(type,    i, text) {
    put(".SS " type)
    put_text(comment[type])
    if (code[type] != "") {
        put((comment[type] == "" ? "" : ".PP\n") ".EX")
        put_prototype(code[type])
        put(".EE")
    }
    for (i = 1; i <= field_count[type]; i++) {
        text = field_comment[type, i]
        gsub(/[ \n]+/, " ", text)
        if (text == "" && field[type, i] == "uint32_t size")
            text = "The caller sets this to the size of the struct."
        put_item(field[type, i], text)
    }
    shown[type] = 1
}

function mentions(text, name) {
    return text ~ ("(^|[^a-z_])" name "([^a-z0-9_]|$)")
}

# A page shows the types in its prototype and comment, and the enums in those. Handles have nothing to show.
function put_types(name,    pass, i, j, type, text, heading, done) {
    text = code[name] " " comment[name] " " intro[home[name]]
    gsub(/\n/, " ", text)
    heading = ".SH TYPES\n"
    for (pass = 1; pass <= 2; pass++) {
        for (i = 1; i <= name_count; i++) {
            type = names[i]
            if (kind[type] != "type" || !field_count[type] || field[type, 1] == "uint64_t id" || type in done)
                continue
            if (pass == 1 ? type !~ /^struct/ || !mentions(code[name], type) : type !~ /^enum/ || !mentions(text, type))
                continue
            printf "%s", heading >page
            heading = ""
            put_type(type)
            done[type] = 1
            for (j = 1; j <= field_count[type]; j++)
                text = text " " field[type, j] " " field_comment[type, j]
        }
    }
}

# The functions that the page names, and its neighbours in the header.
function put_see_also(position,    name, i) {
    name = names[position]
    put(".SH SEE ALSO")
    for (i = 1; i <= name_count; i++)
        if (i != position && kind[names[i]] == "function" &&
            (index(comment[name], names[i] "()") || home[names[i]] == home[name] && (i - position) ^ 2 == 1))
            put(".BR " names[i] " (3),")
    put(".BR peal (7)")
}

function write_function(position,    name, text, returns, threads) {
    name = names[position]
    text = comment[name]
    if (text == "")
        complain(name "() in <" home[name] "> has no comment directly above it")
    if (match(text, /[ \n]+Threads: /)) {
        threads = substr(text, RSTART + RLENGTH)
        text = substr(text, 1, RSTART - 1)
    } else if (text != "") {
        complain("the comment of " name "() in <" home[name] "> does not end with \"Threads: ...\"")
    }
    if (match(text, /\.[ \n]+Returns[ \n]/)) {
        returns = substr(text, RSTART + 1)
        text = substr(text, 1, RSTART)
        sub(/^[ \n]+/, "", returns)
    }
    page = folder "/" name ".3"
    start_page(name, 3, replace(summary_of(name), "\\", "\\e"))
    put(".SH SYNOPSIS\n.nf\n.B #include <" (home[name] in apart ? home[name] : "peal.h") ">\n.PP")
    put_prototype(code[name] ";")
    put(".fi\n.SH DESCRIPTION")
    put_text(text)
    if (returns != "") {
        put(".SH RETURN VALUE")
        put_text(returns)
    }
    put(".SH THREADS")
    put_text("Which thread may call it: " threads)
    # The first paragraph only names the header.
    if (match(intro[home[name]], /\n\n/)) {
        put(".SH NOTES\nOf all the calls in <" home[name] ">:")
        put_text(substr(intro[home[name]], index(intro[home[name]], "\n\n") + 2), ".PP")
    }
    put_types(name)
    put_see_also(position)
    close(page)
}

function put_header(header,    i, name) {
    put(".SH <" header ">")
    put_text(intro[header])
    for (i = 1; i <= name_count; i++) {
        name = names[i]
        if (home[name] == header && kind[name] == "function")
            put_item(name "(3)", summary_of(name))
        else if (home[name] == header && kind[name] == "macro")
            put_item(name, replace(comment[name], "\n", " "))
    }
    for (i = 1; i <= name_count; i++)
        if (home[names[i]] == header && kind[names[i]] == "type" && !(names[i] in shown))
            put_type(names[i])
}

END {
    for (i = 1; i <= header_count; i++)
        apart[headers[i]] = 1
    while ((getline line <gathering) > 0)
        if (split(line, words, /[<>]/) == 3)
            delete apart[words[2]]
    for (i = 1; i <= name_count; i++)
        if (kind[names[i]] == "function")
            write_function(i)

    page = "/dev/stdout"
    start_page("peal", 7, "a lock-free RDMA polling runtime")
    while ((getline line <overview) > 0)
        put(line)
    for (i = 1; i <= header_count; i++)
        put_header(headers[i])
    put(".SH SEE ALSO\n.BR peal\\-info (1),\n.BR peal\\-perf (1)")
    exit failed
}
