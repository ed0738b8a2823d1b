#include <locale>

#include "io/data.hpp"
#include "weft/io/csv/number.hpp"

namespace weft::io {
namespace {

class Tables : public Data {
 protected:
  Numbers values(const std::string& text, const TableSpec& table, Index columns = 2) {
    return all(file("a.csv", text, {.table = table}), {columns}, DType::f64);
  }

  std::string problem(const std::string& text, const TableSpec& table, Index columns = 2) {
    return refusal([&] { values(text, table, columns); });
  }

  const TableSpec ab{.columns = {"a", "b"}};
};

std::string utf16(const std::string& ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

TEST_F(Tables, ReadTheSameHoweverTheyWereSaved) {
  const Numbers expected{1.5, -2, 1234.25, 0.5};
  for (const std::string& text : std::vector<std::string>{
           "a,b\n1.5,-2\n1234.25,0.5\n", "a,b\r\n1.5,-2\r\n1234.25,0.5",
           "a,b\r1.5,-2\r1234.25,0.5\r", "\uFEFFa,b\n1.5,-2\n1234.25,0.5\n",
           utf16("a\tb\r\n1.5\t-2\r\n1234.25\t0.5\r\n"), "a;b\n1,5;-2\n1234,25;0,5\n",
           "sep=;\na;b\n1,5;\u22122\n1.234,25;50 %\n", "a;b\n1,5;-2\n1\u202F234,25;,5\n",
           "a|b\n1.5|-2\n1'234.25|5E-1\n", "\"a\",\"b\"\n\"1,5\",\"-2\"\n\"1234,25\",\"0,5\"\n",
           "a,b\n+1.5,-2.\n\"1,234.25\",50%\n", " a , B \n 1.5 , -2 \n 1234.25 , 5.0D-01 \n",
           "Results \"2026\",,\na and b,,\n,,\na,b,\n\n1.5,-2,\n,,\n1234.25,0.5,\n\n\n",
           "# Made by a script\n# a,b\n1.5,-2\n1234.25,0.5\n", ",b,a\n0,-2,1.5\n1,0.5,1234.25\n"}) {
    EXPECT_EQ(values(text, ab), expected) << text;
    EXPECT_EQ(values(text, {.columns = {"*"}}), expected) << text;
  }
  EXPECT_EQ(values("b,note,a\n-2,\"x, \"\"y\"\"\nz\",1.5\n0.5,5\" nail,1234.25\n", ab), expected);
  EXPECT_EQ(all(gzip("a.csv.gz", "a,b\n1.5,-2\n1234.25,0.5\n", {.table = ab}), {2}), expected);
}

TEST_F(Tables, IgnoreTheLocale) {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new German));
  EXPECT_EQ(values("a,b\n1.125,2000\n", ab), (Numbers{1.125, 2000}));
  std::locale::global(before);
}

TEST_F(Tables, HaveColumnsByNameOrPatternInAnOrderThatIsNotTheFiles) {
  const std::string text = "id,f10,x,f.9,f2\nu,1,2,3,4\n";
  EXPECT_EQ(values(text, {}, 1), Numbers{2});
  EXPECT_EQ(values(text, {.columns = {"x", "f10"}}), (Numbers{2, 1}));
  EXPECT_EQ(values(text, {.columns = {"f*"}}, 3), (Numbers{3, 4, 1}));
  EXPECT_EQ(values(text, {.except = {"id", "f.*", "absent"}}, 3), (Numbers{4, 1, 2}));
  EXPECT_EQ(values("only\n1,5\n2\n", {}, 1), (Numbers{1.5, 2}));
  EXPECT_EQ(values("x\nx,y\n1,2\n3,4\n", {}, 1), (Numbers{1, 3}));
  EXPECT_THAT(problem("a,b\n1,2\n", {}, 1), HasSubstr("it has the columns 'a', 'b'; choose"));
  EXPECT_THAT(problem("width;b\n1,5;2,5\n", {.columns = {"widht"}}),
              HasSubstr("a.csv:1: there is no column 'widht'; it has 'width', 'b'; did you mean"));
  EXPECT_THAT(problem("L\xE4nge,b\n1,2\n", {.columns = {"Länge"}}), HasSubstr("as UTF-8"));
  EXPECT_THAT(problem("a,b,a\n1,2,3\n", ab), HasSubstr("more than one column is named 'a'"));
  EXPECT_THAT(refused(file("a.npy", npy("|u1", {1}, "1"), {.table = ab})), HasSubstr("not a CSV"));
}

TEST_F(Tables, OfTwoSplitsHaveColumnsThatLineUp) {
  const auto compared = [&](const TableSpec& train, const char* header, const TableSpec& test) {
    const auto split = [&](const std::string& name, const std::string& head,
                           const TableSpec& table) {
      return Dataset({{"x", {2}}}, {file(name, head + "\n1,2,3\n", {.table = table})}, name, {});
    };
    return refusal(
        [&] { split("test", header, test).compare_columns(split("train", "a2,a1,y", train)); });
  };
  const auto refuses = [](const char* name) {
    return HasSubstr(std::string("gets the column '") + name);
  };
  const std::string accepted = refusal([] {});
  const TableSpec rest{.except = {"y"}};
  EXPECT_EQ(compared(rest, "y,A1,a2", rest), accepted);
  EXPECT_THAT(compared(rest, "a1,b,id", {.except = {"id"}}), refuses("b"));
  EXPECT_THAT(compared({.columns = {"a2", "a1"}}, "a1,a2,y", rest), refuses("a1"));
  EXPECT_THAT(compared({.columns = {"a2", "a1"}}, "b1,b2,y", {.columns = {"b*"}}), refuses("b1"));
  EXPECT_THAT(compared(rest, "a1,a2,y", {.columns = {"a2", "a1"}}), refuses("a2"));
  EXPECT_THAT(compared({.columns = {"a*"}}, "a1,a3,y", {.columns = {"a*"}}), refuses("a3"));
  EXPECT_EQ(compared(rest, "a,b,y", ab), accepted);
  EXPECT_EQ(compared({.columns = {"a*"}}, "b1,b2,y", {.columns = {"b*"}}), accepted);
  EXPECT_EQ(compared({.columns = {"a1", "a2"}}, "a2,a3,y", {.columns = {"a2", "a3"}}), accepted);
}

TEST_F(Tables, DoNotEndInARowOfTotals) {
  const auto ending = [](const std::string& label) { return "id;a;b\nu;1;2\n" + label + ";3;4\n"; };
  for (const char* label : {"Total sales", "TOTAL: all", "Total (all)", "Summe", "Moyenne"})
    EXPECT_THAT(problem(ending(label), ab), HasSubstr("a.csv:3: this row seems to sum up"))
        << label;
  for (const char* label : {"Summer", "Sumatra", "To"})
    EXPECT_EQ(values(ending(label), ab), (Numbers{1, 2, 3, 4})) << label;
}

TEST_F(Tables, NeverTakeARowOfDataForTheHeader) {
  EXPECT_THAT(problem("1,2\n3,4\n", {}), HasSubstr("'header: false'"));
  EXPECT_THAT(problem("1,2\n3,4\n", {.columns = {"*"}}), HasSubstr("'header: false'"));
  EXPECT_THAT(problem("a,b\nNA,?\n1,2\n3,4\n", {.columns = {"*"}}), HasSubstr("a.csv:2: 'NA'"));
  EXPECT_THAT(problem("0.5,nan\n1,2\n", {.columns = {"*"}}), HasSubstr("'header: false'"));
  EXPECT_THAT(problem("cat\ncat\n", {.classes = {"cat"}}, 1), HasSubstr("'header: false'"));
  EXPECT_THAT(problem("x\n1\n\"\"\n2\n", {}, 1), HasSubstr("a.csv:3: column 'x' is empty"));
  EXPECT_EQ(values("Batch 7, today\nid,a\nu,1\n", {.except = {"id"}}, 1), Numbers{1});
  EXPECT_EQ(values("# a b\n1 2\n", {.columns = {"b", "a"}, .delimiter = ' '}), (Numbers{2, 1}));
  EXPECT_EQ(values("# a b\n1 2\n", {.header = false, .delimiter = ' '}), (Numbers{1, 2}));
  EXPECT_THAT(problem("1.5 2.5\n", {.header = false}), HasSubstr("'delimiter: "));
  EXPECT_THAT(problem("x\nNA\n1\n", {}, 1), HasSubstr("a.csv:2: 'NA'"));
  EXPECT_EQ(values("1,2\n3,4\n", {.header = false}), (Numbers{1, 2, 3, 4}));
  EXPECT_EQ(values("1,2\n3,4\n", {.columns = {"*"}, .header = true}), (Numbers{3, 4}));
  EXPECT_EQ(values("1,5;2,5\n", {.columns = {"1"}, .header = false}, 1), Numbers{1.5});
  EXPECT_EQ(values("1,5,7\n", {.except = {"1"}, .header = false}), (Numbers{5, 7}));
  EXPECT_EQ(values(" 1  2\n3 4 \n", {.header = false, .delimiter = ' '}), (Numbers{1, 2, 3, 4}));
}

TEST_F(Tables, DoNotGuessADecimalMark) {
  EXPECT_THAT(problem("a;b\n1;2\n1.234;5\n", ab),
              AllOf(HasSubstr("a.csv:3: '1.234' in column 'a'"), HasSubstr("'decimal: point'")));
  EXPECT_THAT(problem("a,b\n\"1,234\",5\n", ab), HasSubstr("'decimal: point'"));
  EXPECT_EQ(values("a,b\n1.234,5\n", ab), (Numbers{1.234, 5}));
  EXPECT_EQ(values("a;b\n1.234;0,5\n", ab), (Numbers{1234, 0.5}));
  EXPECT_EQ(values("a;b;c\n1.234;5;0,5\n", ab), (Numbers{1234, 5}));
  EXPECT_THAT(problem("a;b;item\n1.234;5;1.1\n", ab), HasSubstr("'decimal: point'"));
  const std::string units = "a, mm;b, mm\n1,5;2,5\n";
  EXPECT_EQ(values(units, {.columns = {"a*"}}, 1), Numbers{1.5});
  EXPECT_THAT(problem(units, {.columns = {"a"}}, 1), HasSubstr("it has 'a, mm', 'b, mm'"));
  EXPECT_EQ(values("a;b\n1.234;5\n", {.columns = {"a", "b"}, .decimal = ','}), (Numbers{1234, 5}));
  EXPECT_THAT(problem("a;b\n0.5;1\n1,5;2\n", ab),
              HasSubstr("a.csv:3: '1,5' in column 'a' is not a number with a decimal point, which "
                        "'0.5' on line 2 has"));
}

TEST_F(Tables, NameTheLineOfWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a,b\n1,2\n\n3,\n", "a.csv:4: column 'b' is empty"},
      {"a,b\n1,NaN\n", "a.csv:2: 'NaN' in column 'b' is not a finite number"},
      {"a,b\n1,2\n3\n", "a.csv:3: this row has 1 cell, but the header on line 1 has 2"},
      {"a,b\n1,2\n3,5,4\n", "a cell that holds a comma needs quotes"},
      {"a,b,note\n1,2,\n3,5,4,\n", "a.csv:3: this row has 4 cells, but the first row has 3"},
      {"a,b,note\n1,2,\"x\ny\"\n3,4,\"z\n", "a.csv:4: a quote in this row is never closed"},
      {"a,b,note\n1,2,\"x\n3,4,\"z\"\n", "a.csv:2: a quote in this row is not closed"},
      {"id,a,b\nu,1,2\nv,3,4\nMean,2,3\nStd,1,1\n", "a.csv:4: this row seems to sum up"},
      {"a\tb\tnote\n1\t2\t\"so\n3\t4\tit goes\"\n", "a.csv:2: a quote in this row is not closed"},
      {"a,b\n", "has no samples"},
      {"\n\n", "the file is empty"},
      {utf16("a,b\n1,2\n") + "3", "UTF-16 text is cut short"}};
  for (const auto& [text, message] : cases) EXPECT_THAT(problem(text, ab), HasSubstr(message));
  EXPECT_THAT(refused(file("a.csv", "Title\n\nx\n1.0\n2.5\n"), {}, DType::i64),
              AllOf(HasSubstr("sample 1 of"), HasSubstr("a.csv (line 5) has the value 2.5")));
}

TEST_F(Tables, TurnWordsIntoClasses) {
  const TableSpec pets{.classes = {"cat", "big dog"}};
  EXPECT_EQ(values("id,x\n1,big dog\n2,\"cat\"\n", pets, 1), (Numbers{1, 0}));
  EXPECT_THAT(problem("id,x\n1,Cat\n", pets, 1),
              HasSubstr("none of the `classes`; did you mean 'cat'"));
  EXPECT_THAT(problem("id,x\n1,cat\n", {}, 1), HasSubstr("need `classes`"));
  EXPECT_EQ(values("a,b\nTRUE,false\n", ab), (Numbers{1, 0}));
}

TEST(TableNumbers, AreNothingThatOnlyResemblesOne) {
  for (const char* text :
       {"",      ".",      "-",        "e5",       "1e",         "1e999", "0x10", "1,23",
        "0,123", "1,2345", "1234,567", "1,234,56", "1,234 567",  "1.2.3", "1 2",  "--1",
        "$5",    "(5)",    "12:30",    "1/2",      "2026-12-30", "inf",   "nan"}) {
    EXPECT_EQ(csv::parse_number(text, '.'), std::nullopt) << text;
  }
  EXPECT_EQ(csv::parse_number("1,234,567.125", '.'), 1234567.125);
  EXPECT_EQ(csv::parse_number("0.7%", '.'), 0.007);
}

}  // namespace
}  // namespace weft::io
