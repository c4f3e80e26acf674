//! Lists each backend with its devices, or why it is unavailable.

fn main() {
    println!("native is {}", onestream::native::NAME);
    for (name, opened) in onestream::backends() {
        match opened {
            Ok(backend) => {
                println!("{name}: {}", backend.library);
                backend.devices.iter().for_each(|(device, product)| println!("  {device}  {product}"));
            }
            Err(reason) => println!("{name}: unavailable\n  {reason}"),
        }
    }
}
