#include "weft/deck/form.hpp"

#include <algorithm>

#include "weft/base/error.hpp"

namespace weft::deck {

const Form* Form::find(const std::string& key) const {
  const auto found =
      std::ranges::find_if(parts, [&](const Form& part) { return part.field.key == key; });
  return found == parts.end() ? nullptr : &*found;
}

namespace form {

Form word() { return nn::field::text(""); }

Form one_of(const std::vector<std::string>& words) {
  return nn::Field{.kind = nn::Field::Kind::text, .choices = words};
}

Form record(const nn::Fields& fields, const Named& inside) {
  Form result(Form::Kind::record);
  for (const nn::Field& field : fields) {
    const auto given = std::ranges::find(inside, field.key, &Named::value_type::first);
    if (given == inside.end() && field.kind == nn::Field::Kind::nested)
      throw Error("internal error: the nested field '" + field.key + "' has no form");
    Form& part = result.parts.emplace_back(given == inside.end() ? Form(field) : given->second);
    part.field.key = field.key;
    part.field.needed = field.needed;
  }
  return result;
}

Form map_of(const Form& value) { return {Form::Kind::map, {value}}; }

Form list_of(const Form& item, int least, int most) {
  Form list(Form::Kind::list, {item});
  list.least = least;
  list.most = most;
  return list;
}

Form either(std::vector<Form> forms) { return {Form::Kind::either, std::move(forms)}; }

Form one_or_list(const Form& item) { return either({item, list_of(item)}); }

Form variants(const std::string& selector, const Named& records) {
  Form result(Form::Kind::variants);
  result.selector = selector;
  for (const auto& [name, each] : records) result.parts.emplace_back(each).field.key = name;
  return result;
}

Form long_or_short(const Form& record, const std::string& key) {
  const Form* bare = record.find(key);
  require(bare != nullptr, "a record has the key of its short form");
  return either({*bare, record});
}

}  // namespace form
}  // namespace weft::deck
