// Classes for topologies in other languages, and as a topology the window cases.

#include <ardea.hpp>
#include <csignal>
#include <ranges>
#include <set>
#include <thread>

using std::int64_t;
using std::string;
using std::uint64_t;

struct Sample {
    uint64_t n;
    string text;
    int64_t least;
    uint64_t most;
    double real;
    bool flag;
    ardea::Bytes bytes;
    std::optional<string> maybe;
    std::vector<std::vector<int64_t>> lists;
    std::map<string, double> map;
    ardea::Time time;
    uint64_t seen;
    ARDEA_FIELDS(n, text, least, most, real, flag, bytes, maybe, lists, map, time, seen)
};

struct Seen {
    uint64_t count = 0;
    string text;
    ARDEA_FIELDS(count, text)
};

struct Relay : ardea::Bolt<Sample, Sample, Seen> {
    void execute(Sample sample, Seen& seen, Context& context) {
        if (context.key<string, int64_t>() != std::tuple(sample.text, sample.least) ||
            (seen.count > 0 && seen.text != sample.text)) {
            throw ardea::Fatal("the state is another key's");
        }
        seen.text = sample.text;
        sample.seen += ++seen.count;
        context.emit(sample);
    }
};

struct Keys {
    uint64_t n;
    string text;
    int64_t whole;
    double real;
    std::optional<bool> flag;
    std::vector<string> list;
    ARDEA_FIELDS(n, text, whole, real, flag, list)
};

struct Event {
    std::string_view k;
    ARDEA_FIELDS(k)
};

template <ardea::Tuple Tuple>
struct Echo : ardea::Bolt<Tuple, Tuple> {
    void execute(const Tuple& tuple, ardea::Context<Tuple>& context) { context.emit(tuple); }
};

struct Order {
    std::uint8_t n;
    string text;
    ardea::Decimal price;
    ARDEA_FIELDS(n, text, price)
};

// Does what each tuple's text says.
struct Obey : ardea::Bolt<Order, Order> {
    void execute(Order order, Context& context) {
        if (order.text == "throw") {
            throw std::out_of_range("far too far");
        }
        if (order.text == "crash") {
            std::raise(SIGSEGV);
        }
        if (order.text == "bad") {
            throw ardea::BadRecord("not this one");
        }
        order.text = order.text == "latin" ? "gr\xf6\xdf" : order.text;
        context.emit(order);
    }
};

struct Silence {
    std::string_view k;
    ardea::Time at;
    ARDEA_FIELDS(k, at)
};

// Says when a key has had no event for 10 s.
struct Watch : ardea::Bolt<Event, Silence, ardea::Time> {
    void execute(const Event& /*event*/, ardea::Time& due, Context& context) {
        context.cancel_timer(due);
        due = context.time() + std::chrono::seconds(10);
        context.set_timer(due);
    }

    void timer(ardea::Time time, ardea::Time& /*due*/, Context& context) {
        context.emit({.k = context.key<std::string_view>(), .at = time});
        context.clear();
    }
};

struct Number {
    int64_t n;
    ARDEA_FIELDS(n)
};

class Numbers : public ardea::Spout<Number> {
public:
    explicit Numbers(int64_t count)
        : unsent_(std::from_range, std::views::iota(int64_t{0}, count)) {}

    bool next(Context& context) {
        if (!unsent_.empty()) {
            const int64_t n = unsent_.extract(unsent_.begin()).value();
            context.emit({n}, n);
        }
        return unsent_.empty();
    }

    void fail(int64_t id) { unsent_.insert(id); }

private:
    std::set<int64_t> unsent_;
};

// It has neither `fail` nor `resume`.
struct Careless : ardea::Spout<Number> {
    static bool next(Context& context) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        context.emit({1}, 1);
        return false;
    }
};

// A class whose `execute` doesn't suit its state is refused, and so is a state that holds a view.
template <class State>
struct Stateless : ardea::Bolt<Number, Number, State> {
    void execute(const Number& tuple, ardea::Context<Number>& context);
};
static_assert(ardea::Component<Stateless<ardea::Nothing>> && !ardea::Component<Stateless<Seen>>);
static_assert(!ardea::Component<ardea::Spout<Number>> && !ardea::Tuple<string>);
static_assert(ardea::detail::borrows<std::vector<Event>>() && !ardea::detail::borrows<Sample>());

int main() {
    ardea::Topology topology("mixed");
    topology.offer<Relay>("Relay");
    topology.offer<Echo<Keys>>("Echo");
    topology.offer<Obey>("Obey");
    topology.offer<Watch>("Watch");
    topology.offer<Careless>("Careless");
    topology.offer<Numbers>("Numbers", std::stoll(topology.setting("count", "0")));

    topology.use("in", "file.read",
                 {{"path", "in.jsonl"}, {"time.field", "t"}, {"time.max_delay", "0s"}});
    ardea::Keys keys{{"from", topology.add<Echo<Event>>("echo", {{"from", "in"}})},
                     {"by", "k"},
                     {"values.n", "count()"}};
    for (const string kind : {"tumbling", "sliding", "every", "session", "zone"}) {
        if (const string value = topology.setting(kind); !value.empty()) {
            keys.emplace_back("window." + kind, value);
        }
    }
    topology.use("out", "stdout", {{"from", topology.use("counts", "aggregate", keys)}});
    topology.run();
}
