use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpSocket};

pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // A sale's opening brings connections faster than the default queue holds them.
    socket.listen(8192)
}
