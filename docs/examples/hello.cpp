/* The first program in C++17: a lambda echoes a message. Usage: hello [ADDRESS] */
#include <peal.hpp>

#include <iostream>

using namespace std::chrono_literals;

int main(int argc, char **argv)
try {
    const char *address = argc > 1 ? argv[1] : "shm://hello";
    const auto runtime = peal::Runtime::open().value();

    auto echo = runtime.handled_by([](peal::Local local, const peal::Completion &event) {
        if (event.kind == PEAL_MESSAGE &&
            local.send_copy(event.channel, peal::bytes(event), 0, PEAL_QUIET).error() ==
                std::errc::resource_unavailable_try_again)
            local.postpone(event);
    });
    echo.receive_size = PEAL_COPY_MAX;
    const auto listener = runtime.listen(address, echo).value();

    const auto queue = runtime.queue_open().value();
    const auto channel = runtime.connect(address, queue.options()).value();
    peal::Completion reply;

    if (!queue.send_copy(channel, "hello, peal", 0, PEAL_QUIET) || *queue.reap(&reply, 1, 20s) != 1 ||
        reply.kind != PEAL_MESSAGE)
        throw std::runtime_error("no echo came");
    std::cout << peal::bytes(reply) << '\n';
    queue.release(reply);
} catch (const std::exception &error) {
    std::cerr << "hello: " << error.what() << '\n';
    return 1;
}
