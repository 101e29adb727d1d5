// Counts the words of a file. Every word crosses a fields grouping.
//
//     cmake -S examples/cpp -B build && cmake --build build
//     ardea run build/wordcount -- examples/sample.txt

#include <ardea.hpp>
#include <cstdio>

struct Line {
    std::string_view line;
    ARDEA_FIELDS(line)
};

struct Word {
    std::string_view word;
    ARDEA_FIELDS(word)
};

struct Total {
    std::string_view word;
    std::uint64_t count;
    ARDEA_FIELDS(word, count)
};

struct Split : ardea::Bolt<Line, Word> {
    void execute(const Line& input, Context& context) {
        ardea::words(input.line, [&](std::string_view word) { context.emit({word}); });
    }
};

struct Count : ardea::Bolt<ardea::Nothing, Total, std::uint64_t> {
    void execute(const In& /*word*/, std::uint64_t& count, Context& /*context*/) { ++count; }

    void finish(std::uint64_t& count, Context& context) {
        context.emit({.word = context.key<std::string_view>(), .count = count});
    }
};

int main(int count, char** arguments) {
    if (count != 2) {
        std::fputs("usage: wordcount FILE\n", stderr);
        return 2;
    }
    ardea::Topology topology("wordcount");
    const auto lines =
        topology.use("lines", "file.read", {{"path", arguments[1]}, {"format", "text"}});
    const auto words = topology.add<Split>("words", {{"from", lines}, {"parallelism", "2"}});
    const auto counts = topology.add<Count>("counts", {{"from", words}, {"by", "word"}});
    topology.use("out", "stdout", {{"from", counts}});
    topology.run();
}
