//! Which backend `native` is. It is checked as this file compiles, so a lint of a feature set is enough.

const fn is_native(name: &str) -> bool {
    let (native, name) = (onestream::native::NAME.as_bytes(), name.as_bytes());
    let mut index = 0;
    while index < native.len() && index < name.len() && native[index] == name[index] {
        index += 1;
    }
    index == native.len() && index == name.len()
}

const FIRST_ENABLED: &str = match (
    cfg!(feature = "custom-device"),
    cfg!(feature = "cuda"),
    cfg!(feature = "hip"),
    cfg!(feature = "xpu"),
) {
    (true, ..) => "custom",
    (_, true, ..) => "cuda",
    (_, _, true, _) => "hip",
    (.., true) => "xpu",
    _ => "cpu",
};

const _: () = assert!(is_native(FIRST_ENABLED), "`native` is not the first enabled backend");
