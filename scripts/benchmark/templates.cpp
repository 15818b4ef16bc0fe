// A few seconds of template-heavy C++, to run and to compile.
#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <regex>
#include <sstream>
#include <unordered_map>
#include <variant>

using Value = std::variant<long, double, std::string>;

template <int Depth> long nested(const std::vector<Value> &values) {
    auto weigh = [](const auto &value) { return long(std::hash<std::decay_t<decltype(value)>>()(value) % Depth); };
    auto add = [&](long sum, const Value &value) { return sum + std::visit(weigh, value); };
    long sum = std::accumulate(values.begin(), values.end(), 0L, add);
    if constexpr (Depth > 1) sum += nested<Depth - 1>(values);
    return sum;
}

int main(int argc, char **argv) {
    const int rounds = argc > 1 ? atoi(argv[1]) : 500;
    std::mt19937 random(1);
    const std::regex pattern("([a-z]+)-([0-9]*[05])");
    long sum = 0;
    for (int round = 0; round < rounds; round++) {
        std::map<std::string, std::vector<Value>> ordered;
        std::unordered_map<long, std::string> hashed;
        for (int item = 0; item < 4000; item++) {
            std::ostringstream key;
            key << "key-" << random() % 700;
            ordered[key.str()].push_back(item % 2 ? Value(key.str()) : Value(double(random())));
            hashed[random() % 5000] = key.str();
            sum += std::regex_match(key.str(), pattern);
        }
        for (auto &[key, values] : ordered) {
            std::stable_sort(values.begin(), values.end());
            sum += nested<24>(values);
        }
    }
    return sum == 0;
}
