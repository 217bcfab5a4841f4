/* Files as people save them, files with mistakes, and things that are not files. */
#include "tests/unit/config/common.h"

#include <ini.h>
#include <sys/stat.h>
#include <unistd.h>

#define CLEAN "device = 0000:3b:00.0\npath_mtu = 4096\nack_timeout = 10ms\n"

static const char *const untidy[] = {
    CLEAN,
    "\xef\xbb\xbf" CLEAN,
    "\xef\xbb\xbf[peal]\n" CLEAN,
    "\xef\xbb\xbf# one\n\xef\xbb\xbf# two files, joined\n" CLEAN,
    "device = 0000:3b:00.0\r\npath_mtu = 4096\r\nack_timeout = 10ms\r\n",
    "device = 0000:3b:00.0\rpath_mtu = 4096\rack_timeout = 10ms\r",
    "device=0000:3b:00.0\r\r\npath_mtu=4K\rack_timeout=10ms",
    "DEVICE = 0000:3b:00.0\nPath-MTU = 4k\nAck Timeout = 10 MS\n",
    "  device = 0000:3b:00.0  \n    path_mtu\t=\t0x1000\t\n\n\n\tack_timeout   =0.01s\n \n",
    "device: 0000:3b:00.0\npath_mtu: 4096\nack_timeout : 10ms\n",
    "device\xc2\xa0=\xc2\xa0"
    "0000:3b:00.0\xe2\x80\x8b\npath_mtu = 4096\nack_timeout = 10ms\n",
    "; caf\xe9\n  # port = 2\n [ PEAL ] ; ours\n" CLEAN "[peal]\n#",
    "device = 0000:3b:00.0 # it's = near\npath_mtu = 4096\t; big\nack_timeout = 10ms #\n",
    "device = \"0000:3b:00.0\"# \"near\"\npath_mtu = '4096' ; big\nack_timeout = \"10 ms\"\n",
};

static void check_untidy_files(void)
{
    for (size_t i = 0; i < COUNT_OF(untidy); i++) {
        check_context = untidy[i];
        const struct peal_config config = config_of(untidy[i]);
        CHECK_SAME_CONFIG(&config, PEAL_CONFIG(.device = "0000:3b:00.0", .transport.path_mtu = 4096,
                                               .transport.ack_timeout_ns = 10 * PEAL_MILLISECOND));
    }
}

Test(files, untidy_ones_read_the_same_as_a_clean_one)
{
    check_untidy_files();
}

static void check_long_lines(void)
{
    char value[901] = "", text[8192];

    memset(value, 'k', sizeof value - 1);
    snprintf(text, sizeof text, "#%2000s port = 2\n%1000s%1000s = %s # %s\nsend_depth = 9", "", "device_key",
             "", value, value);

    const struct peal_config config = config_of(text);
    CHECK_SAME_CONFIG(&config, PEAL_CONFIG(.device_key = value, .send_depth = 9));
}

Test(files, long_lines_are_read_whole)
{
    check_long_lines();
}

/* Only Debian's inih has these. */
#pragma weak ini_max_line
#pragma weak ini_allow_multiline
#pragma weak ini_allow_inline_comments
#pragma weak ini_start_comment_prefixes
#pragma weak ini_allow_no_value
extern int ini_max_line;                 /* NOLINT(readability-redundant-declaration) */
extern bool ini_allow_multiline;         /* NOLINT(readability-redundant-declaration) */
extern bool ini_allow_inline_comments;   /* NOLINT(readability-redundant-declaration) */
extern bool ini_allow_no_value;          /* NOLINT(readability-redundant-declaration) */
extern char *ini_start_comment_prefixes; /* NOLINT(readability-redundant-declaration) */

Test(files, the_applications_own_inih_settings_neither_matter_nor_change)
{
    struct peal_config config = PEAL_CONFIG_INIT;

    if (!&ini_max_line)
        cr_skip_test("this build of inih has no settings");
    ini_max_line = 40;
    ini_allow_multiline = ini_allow_no_value = true;
    ini_allow_inline_comments = false;
    ini_start_comment_prefixes = "!";
    check_untidy_files();
    check_long_lines();
    CHECK_REFUSED(load_text(&config, "timestamps\n"), EINVAL, "expected key = value");
    CHECK(ini_max_line == 40 && ini_allow_multiline && !ini_allow_inline_comments);
    ini_max_line = 8;
    CHECK_REFUSED(load_text(&config, CLEAN), EINVAL, "inih");
}

Test(files, a_comment_mark_inside_a_value_is_kept)
{
    CHECK_TEXT(config_of("device_key = job#12;b # third").device_key, "job#12;b");
    CHECK_TEXT(config_of("device_key \t =   a  \xc2\xa0 = b").device_key, "a  \xc2\xa0 = b");
    CHECK_TEXT(config_of("device_key = 'job #12 ; it''s' # third").device_key, "job #12 ; it's");
}

Test(files, a_mistake_is_named_with_its_file_and_line_and_changes_nothing)
{
    static const struct {
        const char *text;
        unsigned line;
        const char *cause;
    } cases[] = {
        {"port = 2\n\n# three\nsend_dpeth = 4\n", 4,
         "\"send_dpeth\" is not a key; the nearest is send_depth"},
        {"port = 2\r\n\r\nmtu = 4\r\n", 3, "the nearest is path_mtu"},
        {"port = 2\r\rmtu = 4\r", 3, "the nearest is path_mtu"},
        {"path_mtu = 1K\nport = 2\nPATH-MTU = 1K\n", 3, "path_mtu is repeated: line 1"},
        {"port = 2\nretry_count = 8\nbad\n", 2, "retry_count is 8, and must be from 0 to 7"},
        {"port = 2\nbad\nretry_count = 8\n", 2, "expected key = value"},
        {"port = 2\ncpus = 1\n  2\n", 3, "expected key = value"},
        {"port = 2\ncpus = 1,\n  2\n", 2, "must be a list such as"},
        {"port = 2\ncpus = 3-2,5\n", 2, "must be a list such as"},
        {"port = 2\ncpus = 0;1\n", 2, "must be a list such as"},
        {"port = 2\ncpus = 0-4294967295\n", 2, "up to 1023"},
        {"port = 2\ncpus = 1-3,2\n", 2, "CPU 2 twice"},
        {"port = 2\ndevice = mlx5_0:1\n", 2, "a port is given apart"},
        {"port = 2\ndevice = mlx5_0, gpu:x\n", 2, "\"gpu:x\" must be"},
        {"port = 2\ndevice = mlx5_0,,mlx5_1\n", 2, "each of its targets"},
        {"port = 2\nport 2 # a = b\n", 2, "expected key = value"},
        {"port                                                            x = 3\n", 1, "\"port x\" is not"},
        {"port = 2\n= 3\n", 2, "expected key = value"},
        {"[peal\nport = 2\n", 1, "expected key = value"},
        {"[peal] port = 2\n", 1, "expected key = value"},
        {"[pael]\nport = 2\n", 2, "[pael], and the only section is [peal]"},
        {"port = 2\ndevice = # later\n", 2, "device is empty"},
        {"port = 2\naccess = read;write\n", 2, "read;write"},
        {"port = 2\ndevice = \"mlx5_0 # near\n", 2, "quote"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *path = file_of(cases[i].text, strlen(cases[i].text));
        struct peal_config config = *PEAL_CONFIG(.port = 1, .device = "kept");
        char place[64];

        check_context = cases[i].text;
        snprintf(place, sizeof place, "%s:%u: ", path, cases[i].line);
        CHECK_REFUSED(peal_config_load(&config, path), EINVAL, cases[i].cause);
        CHECK(strstr(peal_error(), place) == peal_error());
        CHECK_SAME_CONFIG(&config, PEAL_CONFIG(.port = 1, .device = "kept"));
    }
}

Test(files, a_later_one_changes_only_the_keys_that_it_names)
{
    struct peal_config config = config_of("port = 2\nsend_depth = 8\ntimestamps = on\nblueflame = off\n");

    OK(load_text(&config, ""));
    OK(load_text(&config, "send_depth = auto\ntimestamps = off\nidle = spin\n"));
    CHECK_SAME_CONFIG(&config, PEAL_CONFIG(.port = 2, .flags = PEAL_NO_BLUEFLAME, .idle = PEAL_IDLE_SPIN));
}

Test(files, wide_encodings_and_nul_bytes_are_refused_by_name)
{
#define BYTES(literal) literal, sizeof(literal) - 1
    static const struct {
        const char *bytes;
        size_t length;
        const char *cause;
    } cases[] = {
        {BYTES("\xff\xfep\0o\0"), "UTF-16"},
        {BYTES("\xfe\xff\0p\0o"), "UTF-16"},
        {BYTES("p\0o\0r\0"), "UTF-16"},
        {BYTES("\0p\0o\0r"), "UTF-16"},
        {BYTES("\xff\xfe\0\0p\0\0\0"), "UTF-32"},
        {BYTES("\0\0\0p\0\0\0o"), "UTF-32"},
        {BYTES("port = 1\0"
               "2\n"),
         "NUL byte at offset 8"},
        {BYTES("\0\0\0\0\0\0"), "NUL byte at offset 0"},
    };
    struct peal_config config = PEAL_CONFIG_INIT;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_REFUSED(peal_config_load(&config, file_of(cases[i].bytes, cases[i].length)), EINVAL,
                      cases[i].cause);
}

Test(files, the_size_limit_is_exact_and_ends_an_endless_file)
{
    static char bytes[PEAL_CONFIG_FILE_MAX + 1];
    struct peal_config config = PEAL_CONFIG_INIT;

    memset(bytes, '\n', sizeof bytes);
    memcpy(bytes + PEAL_CONFIG_FILE_MAX - 6, "port=2\n", sizeof "port=2");
    CHECK_REFUSED(peal_config_load(&config, file_of(bytes, sizeof bytes)), EFBIG, "65536 bytes");
    CHECK_REFUSED(peal_config_load(&config, "/dev/zero"), EFBIG, "/dev/zero");
    OK(peal_config_load(&config, file_of(bytes, PEAL_CONFIG_FILE_MAX)));
    CHECK_EQ(config.port, 2);
}

Test(files, a_pipe_is_read_and_what_cannot_be_read_is_named)
{
    struct peal_config config = PEAL_CONFIG_INIT;
    char folder[] = "/tmp/peal-test-XXXXXX", path[2048];
    int ends[2];

    CHECK_EQ(pipe(ends), 0);
    CHECK_EQ(write(ends[1], "port = 2", 8), 8);
    close(ends[1]);
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    OK(peal_config_load(&config, path));
    CHECK_EQ(config.port, 2);

    CHECK(mkdtemp(folder) != NULL);
    CHECK_REFUSED(peal_config_load(&config, folder), EISDIR, folder);
    snprintf(path, sizeof path, "%s/%0200d/%0200d/%0200d/absent.ini", folder, 0, 0, 0);
    CHECK_REFUSED(peal_config_load(&config, path), ENOENT, "absent.ini\": No such file");
    snprintf(path, sizeof path, "%s/pipe", folder);
    CHECK_EQ(mkfifo(path, 0600), 0);
    CHECK_REFUSED(peal_config_load(&config, path), ENODATA, "pipe");
    CHECK_EQ(unlink(path) | rmdir(folder), 0);
}

Test(files, a_damaged_one_is_refused_with_its_name_or_gives_a_valid_configuration)
{
    static const char clean[] =
        "[peal] # ours\ndevice = \"a\"\"b\" ; c\r\naccess = read,write\nspin = 1.5 ms";
    static const char marks[] = "\"'#;=:[]\n\r .-0x\xe2\xff";

    for (size_t place = 0; place < sizeof clean - 1; place++) {
        for (size_t i = 0; i < sizeof marks; i++) {
            struct peal_config config = PEAL_CONFIG_INIT;
            char text[sizeof clean];

            memcpy(text, clean, sizeof text);
            text[place] = marks[i];
            check_context = text;
            const int result = load_text(&config, text);
            if (result < 0) {
                CHECK_REFUSED(result, EINVAL, "/proc/self/fd/");
                continue;
            }
            const struct peal_config again = config_of(printed(&config));
            CHECK_SAME_CONFIG(&again, &config);
        }
    }
}
