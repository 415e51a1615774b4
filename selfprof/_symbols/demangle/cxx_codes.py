"""The fixed codes of the Itanium C++ ABI's mangling."""


def _table(text: str) -> dict[str, str]:
    """Entries such as `code meaning`, set apart by semicolons."""
    pairs = (entry.strip().partition(" ") for entry in text.split(";"))
    return {code: meaning for code, _, meaning in pairs}


BUILTIN_TYPES = _table("""
    v void; w wchar_t; b bool; c char; a signed char; h unsigned char; s short; t unsigned short;
    i int; j unsigned int; l long; m unsigned long; x long long; y unsigned long long; n __int128;
    o unsigned __int128; f float; d double; e long double; g __float128; z ...; Dd decimal64;
    De decimal128; Df decimal32; Dh half; Di char32_t; Ds char16_t; Du char8_t; Da auto;
    Dc decltype(auto); Dn decltype(nullptr)
""")

LITERAL_SUFFIXES = _table("i; j u; l l; m ul; x ll; y ull")

ABBREVIATIONS = _table("""
    Sa std::allocator; Sb std::basic_string;
    Ss std::basic_string<char, std::char_traits<char>, std::allocator<char> >;
    Si std::basic_istream<char, std::char_traits<char> >;
    So std::basic_ostream<char, std::char_traits<char> >;
    Sd std::basic_iostream<char, std::char_traits<char> >
""")

UNARY_OPERATORS = _table("ps +; ng -; ad &; de *; co ~; nt !; pp ++; mm --")

BINARY_OPERATORS = _table("""
    pl +; mi -; ml *; dv /; rm %; an &; or |; eo ^; aS =; pL +=; mI -=; mL *=; dV /=; rM %=; aN &=;
    oR |=; eO ^=; ls <<; rs >>; lS <<=; rS >>=; eq ==; ne !=; lt <; gt >; le <=; ge >=; ss <=>;
    aa &&; oo ||; cm ,; pm ->*; pt ->; dt .; ds .*
""")

OPERATORS = {
    **UNARY_OPERATORS,
    **BINARY_OPERATORS,
    **_table("cl (); ix []; qu ?; nw new; na new[]; dl delete; da delete[]; aw co_await"),
}

CASTS = _table("sc static_cast; dc dynamic_cast; rc reinterpret_cast; cc const_cast")

TYPE_WRAPPERS = _table("P *; R &; O &&")

SPECIAL_NAMES_OF_TYPES = _table("TV vtable; TT VTT; TI typeinfo; TS typeinfo name")
SPECIAL_NAMES_OF_OBJECTS = _table(
    "TH TLS init function; TW TLS wrapper function; GV guard variable"
)
