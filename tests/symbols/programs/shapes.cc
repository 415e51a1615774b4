#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace shapes {

struct Grid {
    std::vector<double> cells;
    std::map<std::string, int> names;

    double &operator[](int index) {
        return cells[index];
    }
    explicit operator bool() const {
        return !cells.empty();
    }
    double sorted_sum(int (&bounds)[2], double (Grid::*scale)(double) const);
};

template <typename... Numbers> auto sum(Numbers &&...numbers) {
    return (numbers + ...);
}

double Grid::sorted_sum(int (&bounds)[2], double (Grid::*scale)(double) const) {
    std::sort(cells.begin(), cells.end(), [](double left, double right) { return left > right; });
    std::function<double(int)> cell = [this](int index) { return (*this)[index]; };
    names["sorted"] += bool(*this);
    return (this->*scale)(sum(cell(bounds[0]), cell(bounds[1]), 1));
}

} // namespace shapes
