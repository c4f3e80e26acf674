//! Depends on onestream twice over. Each library keeps its backend, and the two share one crate.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (cuda, hip) = (uses_cuda::backend::Stream::new(None)?, uses_hip::backend::Stream::new(None)?);
    let _scopes = (cuda.enter()?, hip.enter()?);
    assert_eq!(uses_cuda::backend::get_current_stream(None)?, cuda);
    assert_eq!(uses_hip::backend::get_current_stream(None)?, hip);
    assert_ne!(cuda.id(), hip.id());
    Ok(())
}
